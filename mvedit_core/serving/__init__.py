"""What a web page needs from the library: uploads, previews and the inspector's files."""
