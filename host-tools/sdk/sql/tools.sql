-- Each query here becomes a tool. The comments between its name and its statement are what the
-- agent is told about it.

-- name: schema
-- builtin: schema

-- name: query
-- builtin: query

-- To give the agent only the queries that you choose, delete the two tools above and write your own:
--
--   -- name: customer
--   -- Looks up one customer.
--   -- param id text: The customer's number.
--   SELECT * FROM customers WHERE id = :id;
