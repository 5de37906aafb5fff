"""What this package changes in PyTorch and other libraries. Start at table.py."""
