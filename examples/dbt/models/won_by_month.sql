SELECT date_trunc('month', d.closedate) AS month, count(*) AS deals, sum(d.amount) AS amount
FROM {{ ref('deal_facts') }} d
JOIN {{ source('hubspot', 'deal_pipeline_stages') }} s ON s.pipeline_id = d.pipeline AND s.id = d.dealstage
WHERE s.is_closed AND s.probability = 1
GROUP BY 1
