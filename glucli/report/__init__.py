"""Results to text: terminal, JSON, Markdown, SARIF and annotations."""
