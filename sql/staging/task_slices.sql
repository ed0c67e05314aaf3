-- The slices that each task of each scope belongs to.
-- Grain: scope, slice_facet, slice_value, task_id
select scope, 'all' as slice_facet, 'all' as slice_value, task_id from given_scopes
union all
select distinct scope, facet, value, task_id from given_scopes join task_facets using (task_id)
