"""The `redact` step: placeholders for email addresses, IP addresses and phone numbers."""
