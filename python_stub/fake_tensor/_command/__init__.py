"""The `fake-tensor` command. Start at main.py."""
