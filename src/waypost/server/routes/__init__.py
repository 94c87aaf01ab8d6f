"""The routes of the API, by what they concern. Their docstrings go into the OpenAPI document."""
