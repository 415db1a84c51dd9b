"""Root-cause analysis: the segments, slices and features that account for an AUC drop."""
