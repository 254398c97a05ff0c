-- `_synced_at` finds the rows that changed or lost a value to a purge. The hook removes those that left.
{{ config(
    materialized='incremental',
    unique_key='deal_id',
    post_hook="DELETE FROM {{ this }} WHERE NOT EXISTS (SELECT 1 FROM {{ source('hubspot', 'deals') }} d WHERE d.id = deal_id)"
) }}

SELECT id AS deal_id, dealname, amount, pipeline, dealstage, closedate, _synced_at
FROM {{ source('hubspot', 'deals') }}
{% if is_incremental() %}
WHERE _synced_at > (SELECT coalesce(max(_synced_at), '1970-01-01') FROM {{ this }})
{% endif %}
