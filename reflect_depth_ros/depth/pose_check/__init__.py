"""Detection and diagnosis of pose errors from feature tracks."""
