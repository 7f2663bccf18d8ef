"""What programs call: the options, `record()` and the `Trace`."""
