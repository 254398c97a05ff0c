WITH stays AS (
    SELECT value AS stage_id, changed_at, lead(changed_at) OVER (PARTITION BY id ORDER BY changed_at, sequence) AS left_at
    FROM property_history
    WHERE table_name = 'deals' AND property = 'dealstage'
)
SELECT
    s.pipeline_id,
    s.label AS stage,
    count(*) AS stays,
    percentile_cont(0.5) WITHIN GROUP (ORDER BY extract(epoch FROM left_at - changed_at) / 86400)::decimal(9, 1) AS median_days
FROM stays
JOIN deal_pipeline_stages s ON s.id = stays.stage_id
WHERE left_at IS NOT NULL
GROUP BY s.pipeline_id, s.label, s.display_order
ORDER BY s.pipeline_id, s.display_order;
