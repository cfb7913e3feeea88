"""The client half of the SDK, which speaks HTTP to a server."""
