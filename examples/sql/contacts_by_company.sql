SELECT
    co.name AS company,
    count(*) AS contacts,
    count(*) FILTER (WHERE c.lifecyclestage = 'customer') AS customers
FROM companies co
-- A link has a row for each of its labels, and always one without.
JOIN company_associations a ON a.from_id = co.id AND a.to_table = 'contacts' AND a.label IS NULL
JOIN contacts c ON c.id = a.to_id
GROUP BY co.id, co.name
ORDER BY contacts DESC;
