"""The ablation study of the CleanerS paper."""
