"""What people read: progress while a run goes, and its outcome."""
