-- The tables that each destination has declared. A relation is a quoted name with its schema, so
-- that it outlives a dump and restore.
CREATE TABLE {schema}.claims (
    destination  bigint NOT NULL REFERENCES {schema}.destinations ON DELETE CASCADE,
    relation     text NOT NULL,
    journaled    boolean NOT NULL,
    chain_column text NOT NULL,
    index_column text NOT NULL,
    -- The oids of the table and of this one at the last declaration. A restore changes both.
    table_oid    oid NOT NULL,
    claims_oid   oid NOT NULL,
    PRIMARY KEY (destination, relation)
);

-- One entry for each statement above the floor, or for each row of a partitioned table. An update
-- removes one image of a row and adds another. An image is the row as text, and layout says which
-- columns it has.
CREATE TABLE {schema}.journal (
    destination bigint NOT NULL,
    height      bigint NOT NULL,
    id          bigint GENERATED ALWAYS AS IDENTITY,
    relation    text NOT NULL,
    layout      jsonb NOT NULL,
    removed     text[],
    added       text[],
    PRIMARY KEY (destination, height, id)
);

-- Entries live for minutes, and compressing them would cost more than writing them.
ALTER TABLE {schema}.journal ALTER removed SET STORAGE EXTERNAL, ALTER added SET STORAGE EXTERNAL;

CREATE FUNCTION {schema}.qualified_name(rel oid) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT (pg_identify_object('pg_class'::regclass, rel, 0)).identity
$$;

-- A table with its partitions and other descendants.
CREATE FUNCTION {schema}.table_tree(root oid) RETURNS oid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE tree(rel) AS (
            SELECT root UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = rel)
        SELECT rel FROM tree);
END $$;

CREATE FUNCTION {schema}.refuse(relation text, problem text, remedy text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'table %: %: %', relation, problem, remedy
        USING ERRCODE = 'CS001', TABLE = relation, DETAIL = problem, HINT = remedy;
END $$;

-- Journals a write. A trigger's argument is the declared table, and the setting chainsink.journal
-- holds the library's schema, the destination, the height and the destination's tables. The other
-- settings make a row's text exact, and the same in every session.
CREATE FUNCTION {schema}.journal_write() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog SET extra_float_digits = 3 SET DateStyle = 'ISO, YMD' SET IntervalStyle = 'postgres'
SET TimeZone = 'UTC' SET bytea_output = 'hex' SET lc_monetary = 'C' AS $$
DECLARE
    target   text[] := current_setting('chainsink.journal')::text[];
    writer   bigint := target[2];
    declared text := TG_ARGV[0];
    root     oid := TG_RELID;
    layout   jsonb;
    names    name[];
    reorder  text;
    removed  text[];
    added    text[];
BEGIN
    IF '"' || target[1] || '"' <> '{schema}' THEN
        RETURN NULL;
    ELSIF NOT EXISTS (SELECT FROM {schema}.claims WHERE destination = writer AND relation = declared AND journaled) THEN
        IF EXISTS (SELECT FROM {schema}.claims WHERE relation = declared AND journaled) THEN
            PERFORM {schema}.refuse(declared, 'an index wrote to it without declaring it', 'add it to that index''s Undo');
        END IF;
        RETURN NULL;
    ELSIF TG_OP = 'TRUNCATE' THEN
        PERFORM {schema}.refuse(declared, 'TRUNCATE cannot be undone', 'use DELETE');
    END IF;

    IF TG_LEVEL = 'ROW' THEN
        root := declared::regclass;
        removed := CASE WHEN TG_OP <> 'INSERT' THEN ARRAY[OLD::text] END;
        added := CASE WHEN TG_OP <> 'DELETE' THEN ARRAY[NEW::text] END;
    ELSE
        IF TG_OP <> 'INSERT' THEN
            removed := ARRAY(SELECT (r.*)::text FROM old_rows r);
        END IF;
        IF TG_OP <> 'DELETE' THEN
            added := ARRAY(SELECT (r.*)::text FROM new_rows r);
        END IF;
        IF cardinality(coalesce(removed, added)) = 0 THEN
            RETURN NULL;
        END IF;
    END IF;

    SELECT array_agg(attname), jsonb_build_object('oid', root::bigint, 'numbers', array_agg(attnum),
            'names', array_agg(attname), 'types', array_agg(atttypid::bigint << 24 # atttypmod))
        INTO names, layout
        FROM (SELECT * FROM pg_attribute WHERE attrelid = root AND attnum > 0 AND NOT attisdropped ORDER BY attnum) a;

    -- An attached partition may have its columns in another order.
    IF root <> TG_RELID THEN
        IF names <> ARRAY(SELECT attname FROM pg_attribute
                WHERE attrelid = TG_RELID AND attnum > 0 AND NOT attisdropped ORDER BY attnum) THEN
            SELECT format('SELECT ARRAY[ROW(%s)::text]', string_agg(format('($1).%I', n), ', ')) INTO reorder FROM unnest(names) n;
            IF TG_OP <> 'INSERT' THEN
                EXECUTE reorder INTO removed USING OLD;
            END IF;
            IF TG_OP <> 'DELETE' THEN
                EXECUTE reorder INTO added USING NEW;
            END IF;
        END IF;
    END IF;

    INSERT INTO {schema}.journal (destination, height, relation, layout, removed, added)
        VALUES (writer, target[3]::bigint, declared, layout, removed, added);
    RETURN NULL;
END $$;

-- Refuses a write that a foreign key is about to carry into a table that the writer does not journal.
CREATE FUNCTION {schema}.journal_cascade() RETURNS trigger LANGUAGE plpgsql SET row_security = off AS $$
DECLARE
    target text[] := current_setting('chainsink.journal')::text[];
    fk     record;
    hit    boolean;
BEGIN
    IF '"' || target[1] || '"' <> '{schema}' THEN
        RETURN NULL;
    END IF;
    FOR fk IN
        WITH own AS MATERIALIZED (
            SELECT relation, {schema}.table_tree(to_regclass(relation)) AS tree
            FROM {schema}.claims WHERE destination = target[2]::bigint AND journaled)
        SELECT conrelid, conkey, confrelid, confkey FROM {schema}.cascading_keys(ARRAY[TG_RELID])
        WHERE (TG_OP = 'DELETE' OR confupdtype IN ('c', 'n', 'd')) AND EXISTS (SELECT FROM own WHERE relation = TG_ARGV[0])
            AND NOT EXISTS (SELECT FROM own WHERE conrelid = ANY (tree))
    LOOP
        EXECUTE (
            SELECT format('SELECT EXISTS (SELECT FROM %s c WHERE (%s) = (%s) AND ROW(%3$s)::text <> ROW(%s)::text)',
                {schema}.qualified_name(fk.conrelid), string_agg(format('c.%I', c.attname), ', '),
                string_agg(format('($1).%I', p.attname), ', '), string_agg(format('($2).%I', p.attname), ', '))
            FROM unnest(fk.conkey, fk.confkey) k(child, parent)
            JOIN pg_attribute c ON c.attrelid = fk.conrelid AND c.attnum = k.child
            JOIN pg_attribute p ON p.attrelid = fk.confrelid AND p.attnum = k.parent
        ) INTO hit USING OLD, NEW;
        IF hit THEN
            PERFORM {schema}.refuse({schema}.qualified_name(fk.conrelid),
                format('a write to %s would change it through a foreign key, which cannot be undone', TG_ARGV[0]),
                'declare it as a Journal too, or keep the rows that it refers to');
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- The foreign keys that change rows when a row of these tables is deleted or updated.
CREATE FUNCTION {schema}.cascading_keys(rels oid[]) RETURNS SETOF pg_constraint LANGUAGE sql STABLE AS $$
    SELECT * FROM pg_constraint
    WHERE oid = ANY (ARRAY(SELECT tgconstraint FROM pg_trigger WHERE tgrelid = ANY (rels))) AND confrelid = ANY (rels)
        AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))
$$;

-- Triggers fire in the order of their names, and the capital puts these before a foreign key's.
CREATE FUNCTION {schema}.trigger_name(kind text) RETURNS name LANGUAGE sql IMMUTABLE AS $$
    SELECT ('Chainsink_' || kind || '_' || left(md5('{schema}'), 8))::name
$$;

-- The triggers that a journaled table needs and that are absent or disabled, with the SQL that mends
-- each. A statement trigger misses a write made through a parent or to a partition, so a table that
-- has either gets a row trigger, which Postgres copies to new partitions. A guard only refuses, and
-- a new partition or foreign key can call for one at any time.
CREATE FUNCTION {schema}.missing_triggers(root oid) RETURNS TABLE (guard boolean, ddl text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    declared text := {schema}.qualified_name(root);
    tree     oid[] := {schema}.table_tree(root);
    by_row   boolean := (SELECT relkind = 'p' FROM pg_class WHERE oid = root) OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = root);
    actions  "char"[] := ARRAY(SELECT confupdtype FROM {schema}.cascading_keys(tree));
BEGIN
    RETURN QUERY
    SELECT w.kind IN ('truncate', 'ondelete', 'onupdate'), concat(
        (SELECT string_agg(format('DROP TRIGGER IF EXISTS %I ON %s; ', {schema}.trigger_name(kind), m.name), '')
            FROM unnest(w.replaces::text[]) kind WHERE m.rel = root),
        CASE WHEN w.each = 'STATEMENT' OR m.rel = root THEN
            format('CREATE OR REPLACE TRIGGER %I %s ON %s %s FOR EACH %s WHEN (current_setting(%L, true) <> %L) '
                'EXECUTE FUNCTION {schema}.%s(%L); ', {schema}.trigger_name(w.kind), w.event, m.name, w.referencing, w.each,
                'chainsink.journal', '', CASE WHEN w.kind LIKE 'on%' THEN 'journal_cascade' ELSE 'journal_write' END, declared) END,
        format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', m.name, {schema}.trigger_name(w.kind)))
    FROM (VALUES
        ('insert', NOT by_row, 'AFTER INSERT', 'REFERENCING NEW TABLE new_rows', 'STATEMENT', '{row}'),
        ('update', NOT by_row, 'AFTER UPDATE', 'REFERENCING OLD TABLE old_rows NEW TABLE new_rows', 'STATEMENT', NULL),
        ('delete', NOT by_row, 'AFTER DELETE', 'REFERENCING OLD TABLE old_rows', 'STATEMENT', NULL),
        ('row', by_row, 'AFTER INSERT OR UPDATE OR DELETE', '', 'ROW', '{insert,update,delete}'),
        ('truncate', true, 'BEFORE TRUNCATE', '', 'STATEMENT', NULL),
        ('ondelete', cardinality(actions) > 0, 'AFTER DELETE', '', 'ROW', NULL),
        ('onupdate', actions && '{c,n,d}', 'AFTER UPDATE', '', 'ROW', NULL)
    ) w(kind, wanted, event, referencing, each, replaces),
    (SELECT rel, {schema}.qualified_name(rel) AS name FROM unnest(tree) rel) m
    WHERE w.wanted AND NOT EXISTS (
        SELECT FROM pg_trigger t WHERE t.tgrelid = m.rel AND t.tgname = {schema}.trigger_name(w.kind) AND t.tgenabled IN ('O', 'A')
            AND t.tgargs = convert_to(declared, getdatabaseencoding()) || decode('00', 'hex') OFFSET 0)
    ORDER BY m.rel <> root;
END $$;

CREATE FUNCTION {schema}.install_triggers(root regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN SELECT ddl FROM {schema}.missing_triggers(root) LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- Runs the deferred checks of these tables now, and leaves them deferred.
CREATE FUNCTION {schema}.run_deferred(rels oid[], triggers_only boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    names text;
BEGIN
    SELECT string_agg(DISTINCT format('%s.%I', c.connamespace::regnamespace, c.conname), ', ') INTO names
        FROM pg_trigger t JOIN pg_constraint c ON c.oid = t.tgconstraint
        WHERE t.tgrelid = ANY (rels) AND t.tginitdeferred AND (c.contype = 't' OR NOT triggers_only);
    IF names IS NOT NULL THEN
        EXECUTE format('SET CONSTRAINTS %1$s IMMEDIATE; SET CONSTRAINTS %1$s DEFERRED', names);
    END IF;
END $$;

-- Stops journaling. The host's deferred triggers run first, so that their writes are journaled at
-- the height that caused them.
CREATE FUNCTION {schema}.journal_pause() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    target text[] := nullif(current_setting('chainsink.journal', true), '')::text[];
BEGIN
    IF target IS NOT NULL THEN
        PERFORM {schema}.run_deferred(target[4]::oid[], true);
        PERFORM set_config('chainsink.journal', '', true);
    END IF;
END $$;

-- Journals the transaction's next writes, having made sure that the triggers are still there.
CREATE FUNCTION {schema}.journal_record(library text, writer bigint, height bigint, journaled_tables regclass[], other_tables regclass[])
RETURNS void LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    target   text[] := nullif(current_setting('chainsink.journal', true), '')::text[];
    rels     text := target[4];
    member   oid;
    declared text;
    missing  record;
BEGIN
    PERFORM {schema}.journal_pause();
    IF target[2] IS DISTINCT FROM writer::text THEN
        FOREACH member IN ARRAY journaled_tables LOOP
            declared := {schema}.qualified_name(member);
            IF NOT EXISTS (SELECT FROM {schema}.claims WHERE destination = writer AND relation = declared AND journaled) THEN
                PERFORM {schema}.refuse(declared, 'another process has withdrawn its declaration', 'run the same version of the index everywhere');
            END IF;
            FOR missing IN SELECT * FROM {schema}.missing_triggers(member) LOOP
                IF NOT missing.guard THEN
                    PERFORM {schema}.refuse(declared, 'its journal triggers were dropped or disabled',
                        'restart, or apply Chain.MigrationSQL, to install them again');
                END IF;
                EXECUTE missing.ddl;
            END LOOP;
        END LOOP;
        rels := ARRAY(SELECT unnest({schema}.table_tree(root)) FROM unnest(journaled_tables || other_tables) root);
    END IF;
    PERFORM set_config('chainsink.journal', ARRAY[library, writer::text, height::text, rels]::text, true);
END $$;

-- Splits a row's text into the texts of its columns.
CREATE FUNCTION {schema}.journal_fields(image text) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(
        SELECT CASE WHEN left(m[1], 1) = '"'
            THEN replace(replace(substr(m[1], 2, length(m[1]) - 2), '""', '"'), E'\\\\', E'\\')
            ELSE nullif(m[1], '') END
        FROM regexp_matches(image, '[(,]((?:"[^"]*")+|[^",)]*)', 'g') m)
$$;

-- Runs one query of a prune, with the settings under which images are read back exactly, no row is
-- hidden, and rows are found by index. Unlike SET LOCAL, they end with the call.
CREATE FUNCTION {schema}.prune_query(query text) RETURNS text LANGUAGE plpgsql
SET extra_float_digits = 3 SET DateStyle = 'ISO, YMD' SET IntervalStyle = 'postgres' SET lc_monetary = 'C'
SET xmloption = 'content' SET array_nulls = on SET row_security = off
SET enable_seqscan = off SET enable_incremental_sort = off SET jit = off AS $$
DECLARE
    result text;
BEGIN
    EXECUTE query INTO result;
    RETURN result;
END $$;
