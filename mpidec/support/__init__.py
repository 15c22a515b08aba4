"""Small pieces that every layer uses. None of them imports another layer."""
