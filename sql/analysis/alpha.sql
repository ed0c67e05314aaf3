-- Krippendorff's alpha for nominal answers, over the units that have two ratings or more.
-- Grain: one row
with counted as (
    select unit, answer, count(*)::double as n, sum(count(*)) over (partition by unit)::double as raters
    from ratings
    group by unit, answer
),
by_answer as (
    select sum(n) as given, sum(n * (raters - n) / (raters - 1)) as disputed, sum(n / raters) as units
    from counted
    where raters > 1
    group by answer
)
select
    1 - (sum(given) - 1) * sum(disputed) / nullif(pow(sum(given), 2) - sum(given * given), 0) as alpha,
    coalesce(round(sum(units)), 0)::bigint as units,
    coalesce(sum(given), 0)::bigint as ratings
from by_answer
