-- `_synced_at` finds the rows that changed, and `deleted_records` those that left.
{{ config(
    materialized='incremental',
    unique_key='deal_id',
    post_hook="DELETE FROM {{ this }} WHERE deal_id IN (SELECT id FROM {{ source('hubspot', 'deleted_records') }} WHERE table_name = 'deals')"
) }}

SELECT id AS deal_id, dealname, amount, pipeline, dealstage, closedate, _synced_at
FROM {{ source('hubspot', 'deals') }}
{% if is_incremental() %}
WHERE _synced_at > (SELECT coalesce(max(_synced_at), '1970-01-01') FROM {{ this }})
{% endif %}
