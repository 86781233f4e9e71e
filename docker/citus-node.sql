-- Run by psql once on each node of the Citus cluster, after create-archive.sql.
\getenv administrator_password POSTGRES_PASSWORD
\getenv password TFARCHIVE_PASSWORD
\connect tfarchive
CREATE EXTENSION citus;
-- Nodes log in to one another as the role that asked. Node 0 stands for every node.
INSERT INTO pg_dist_authinfo (nodeid, rolename, authinfo)
SELECT 0, role, 'password=' || regexp_replace(password, '([\\ ''])', '\\\1', 'g')
FROM (VALUES ('postgres', :'administrator_password'), ('tfarchive', :'password'))
    AS given (role, password);
