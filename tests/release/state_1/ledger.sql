-- What a broker of format 1 left. Never edit it: every later broker must open it.
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE claims (id TEXT PRIMARY KEY, record TEXT NOT NULL);
INSERT INTO "claims" VALUES('nb-f10fb900','{"id": "nb-f10fb900", "kind": "notebook", "user": "student", "uid": null, "secret": "8b9c2ea9c57bdde32d52911718f5edd9", "gpu": "GPU-f4992c06-3206-5e17-b744-d3ee23fc8f32", "guarantee": 131533373, "limit": 263066747, "created": 1798183401.443345, "key": "http://127.0.0.1:8081/hub/api student/", "idle_after": null, "gated": true, "reservation": 0, "reserved": false, "owner": null, "expires": null, "ended": false}');
CREATE TABLE gpus (id TEXT PRIMARY KEY, record TEXT NOT NULL);
INSERT INTO "gpus" VALUES('GPU-f4992c06-3206-5e17-b744-d3ee23fc8f32','{"id": "GPU-f4992c06-3206-5e17-b744-d3ee23fc8f32", "context": 5368709}');
CREATE TABLE jobs (id TEXT PRIMARY KEY, record TEXT NOT NULL);
INSERT INTO "jobs" VALUES('1','{"id": "1", "user": "root", "uid": 0, "gid": 0, "size": "0.1", "limit": "0.1", "guaranteed": false, "command": ["sh", "-c", "echo first; exit 3"], "created": 1798183401.449055, "setting": null, "foreground": false, "runner": "6003:68472:an-earlier-boot", "stage": "failed", "cancelling": false, "exit_code": 3}');
INSERT INTO "jobs" VALUES('2','{"id": "2", "user": "root", "uid": 0, "gid": 0, "size": "0.5", "limit": "0.5", "guaranteed": false, "command": ["echo", "second"], "created": 1798183403.27982, "setting": {"cwd": "/", "environment": {"PATH": "/usr/bin:/bin"}, "umask": 18}, "foreground": false, "runner": null, "stage": "queued", "cancelling": false, "exit_code": null}');
CREATE TABLE processes (id TEXT PRIMARY KEY, record TEXT NOT NULL);
COMMIT;
