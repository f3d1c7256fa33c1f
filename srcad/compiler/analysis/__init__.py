"""Questions about IR. Each analysis returns a record and changes nothing."""
