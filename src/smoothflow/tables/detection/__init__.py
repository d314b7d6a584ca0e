"""What `FlowDetector` adds to the table model."""
