"""What a command writes or prints: the output folder, its contact sheet, and descriptions."""
