"""What email adapters share: addresses, headers, attachments and MIME."""
