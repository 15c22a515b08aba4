"""Where agents are placed, and the one exchange under every channel."""
