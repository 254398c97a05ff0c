WITH ranked AS (
    SELECT *, row_number() OVER (PARTITION BY email ORDER BY submitted_at) AS nth
    FROM form_submissions
)
SELECT
    f.name AS form,
    count(*) AS submissions,
    count(DISTINCT c.id) FILTER (WHERE s.nth = 1) AS contacts_brought_in,
    max(s.submitted_at) AS latest
FROM ranked s
JOIN forms f ON f.id = s.form_id
LEFT JOIN contacts c ON c.email = s.email
GROUP BY f.id, f.name
ORDER BY submissions DESC;
