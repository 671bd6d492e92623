"""What the nodes share: sockets, widgets, folders, checks and routes."""
