"""The backend, the machine, and the other processes of a run."""
