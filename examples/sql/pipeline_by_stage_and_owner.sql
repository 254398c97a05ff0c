SELECT
    p.label AS pipeline,
    s.label AS stage,
    coalesce(o.first_name || ' ' || o.last_name, o.email, '(nobody)') AS owner,
    count(*) AS deals,
    sum(d.amount) AS amount,
    sum(d.amount::float8 * s.probability::float8)::decimal(38, 2) AS weighted
FROM deals d
JOIN deal_pipelines p ON p.id = d.pipeline
JOIN deal_pipeline_stages s ON s.pipeline_id = d.pipeline AND s.id = d.dealstage
LEFT JOIN owners o ON o.id = d.hubspot_owner_id
WHERE NOT s.is_closed
GROUP BY p.label, p.display_order, s.label, s.display_order, owner
ORDER BY p.display_order, s.display_order, owner;
