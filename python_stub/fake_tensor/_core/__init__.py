"""What every subject needs: errors, call sites, and the scopes that switch faking on and off."""
