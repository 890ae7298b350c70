"""What the commands do: the only place where the parts meet."""
