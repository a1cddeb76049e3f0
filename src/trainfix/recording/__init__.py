"""What a run leaves behind: lines in its log, and its record in files."""
