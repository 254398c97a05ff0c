hubspot_marts:
  target: local
  outputs:
    local:
      type: duckdb
      path: hubspot.duckdb
      schema: marts
