-- Run by psql once, when the volume is new. tfarchive gets an ordinary role and a database.
\getenv password TFARCHIVE_PASSWORD
CREATE ROLE tfarchive LOGIN PASSWORD :'password';
CREATE DATABASE tfarchive OWNER tfarchive;
