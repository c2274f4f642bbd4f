"""The templates of the pages and of the HTML report, and what they draw with."""
