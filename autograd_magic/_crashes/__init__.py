"""The record that a dying process leaves behind. Imports no torch, so it can be read at once."""
