"""What all of `ops` stands on: its library, conversions, and the door of each call."""
