"""The team service. `app.create_app` builds it."""
