"""Which pixels of different views show the same point, and the edit order that follows."""
