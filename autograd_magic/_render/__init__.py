"""Text, pictures, HTML and exports. Imports no torch."""
