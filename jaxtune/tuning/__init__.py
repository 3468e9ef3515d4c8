"""The one loop, and what it is planned from and keeps track of."""
