version: 2

sources:
  - name: hubspot
    schema: main
    tables:
      - name: deals
      - name: deal_pipeline_stages

models:
  - name: deal_facts
    columns:
      - name: deal_id
        data_tests: [unique, not_null]
