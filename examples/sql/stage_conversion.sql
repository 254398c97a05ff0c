WITH moves AS (
    SELECT value AS from_id, lead(value) OVER (PARTITION BY id ORDER BY changed_at, sequence) AS to_id
    FROM property_history
    WHERE table_name = 'deals' AND property = 'dealstage'
)
SELECT
    f.label AS from_stage,
    coalesce(t.label, '(still there)') AS to_stage,
    count(*) AS deals,
    round(100 * count(*) / sum(count(*)) OVER (PARTITION BY f.id), 1) AS percent
FROM moves
JOIN deal_pipeline_stages f ON f.id = moves.from_id
LEFT JOIN deal_pipeline_stages t ON t.id = moves.to_id
GROUP BY f.pipeline_id, f.display_order, f.id, f.label, t.label
ORDER BY f.pipeline_id, f.display_order, deals DESC;
