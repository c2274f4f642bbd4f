"""ClickHouse, as a server or embedded through chDB."""
