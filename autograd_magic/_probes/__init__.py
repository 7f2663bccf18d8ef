"""Each probe measures one thing, and judges nothing."""
