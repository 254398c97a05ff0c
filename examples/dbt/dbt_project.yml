name: hubspot_marts
version: "1.0.0"
profile: hubspot_marts

flags:
  send_anonymous_usage_stats: false
