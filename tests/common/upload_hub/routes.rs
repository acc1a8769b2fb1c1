//! What each route answers, and does to the repository.

use super::*;

impl State {
    pub(super) fn files(&self) -> Files {
        self.history.last().cloned().unwrap_or_default()
    }

    pub(super) fn head(&self) -> String {
        commit_id(self.history.len() - 1)
    }

    pub(super) fn index_of(&self, revision: &str) -> Option<usize> {
        (0..self.history.len()).rev().find(|&index| revision == "main" || commit_id(index) == revision)
    }

    pub(super) fn object_path(&self, hash: &str) -> PathBuf {
        self.folder.path().join(hash)
    }

    pub(super) fn bytes(&self, file: &File) -> Option<Vec<u8>> {
        file.small.clone().or_else(|| fs::read(self.object_path(&file.sha256)).ok())
    }

    pub(super) fn create(&mut self, is_private: bool) -> bool {
        let is_new = self.is_private.is_none();
        if is_new {
            self.is_private = Some(is_private);
            self.history.push([(".gitattributes".into(), File::small(b"*.gguf filter=lfs\n"))].into());
        }
        is_new
    }

    pub(super) fn refuse(&self, request: &Request) -> Option<Answer> {
        use Route::*;
        let is_of_five = matches!(request.route, Create | Preupload | Batch | XetToken | Commit);
        let only_reads = matches!(request.route, Revision | Tree | Resolve);
        let is_absent = self.is_private.is_none() && request.route != Create;
        match (request.route, request.token()) {
            (Unknown, _) => Some(Answer::refusal(404, "No such route")),
            _ if self.has_only_five_routes && !is_of_five => Some(Answer::refusal(404, "No such route")),
            (Put | Complete, None) | (Xorb | Shard | XetOption, Some(XET_TOKEN)) => None,
            (Put | Complete, Some(_)) => Some(Answer::refusal(400, "A signed address takes no token")),
            (_, Some(TOKEN | READ_TOKEN)) if !request.is_for_storage => match request.token() {
                _ if is_absent => {
                    Some(Answer::refusal(404, "Repository not found").with("X-Error-Code", "RepoNotFound"))
                }
                Some(READ_TOKEN) if !only_reads => Some(Answer::refusal(403, "You must use a write token")),
                _ => None,
            },
            _ => Some(Answer::refusal(401, "Invalid credentials in Authorization header")),
        }
    }

    pub(super) fn answer(&mut self, request: &Request, body: &[u8]) -> Answer {
        if let Some(refusal) = self.refuse(request) {
            return refusal;
        }
        let asked = &request.json;
        match request.route {
            Route::AuthCheck => Answer::json(json!({})),
            Route::Revision => {
                let siblings: Vec<_> = self.files().keys().map(|path| json!({"rfilename": path})).collect();
                let id = request.segments()[2..4].join("/");
                Answer::json(json!({"id": id, "sha": self.head(), "private": self.is_private, "siblings": siblings}))
            }
            Route::Tree => self.tree(request).unwrap_or_else(|| Answer::refusal(404, "Invalid rev id")),
            Route::Resolve => self.resolve(request).unwrap_or_else(|| Answer::refusal(404, "Entry not found")),
            Route::Create => {
                let url = format!("{}/{}/{}", self.endpoint, text(&asked["organization"]), text(&asked["name"]));
                match self.create(asked["private"] == true || asked["visibility"] == "private") {
                    true => Answer::json(json!({"url": url})),
                    false => {
                        let refusal = json!({"error": "You already created this model repo", "url": url});
                        Answer { status: 409, ..Answer::json(refusal) }
                    }
                }
            }
            Route::Preupload => {
                let files: Vec<_> = items(&asked["files"]).iter().map(|file| self.mode(file)).collect();
                Answer::json(json!({"files": files}))
            }
            Route::Batch if request.has_type("application/vnd.git-lfs+json") => self.batch(request),
            Route::Commit if request.has_type("application/x-ndjson") => {
                self.commit(request, body).unwrap_or_else(|refusal| refusal)
            }
            Route::Batch | Route::Commit => Answer::refusal(415, "Wrong content type"),
            Route::XetToken => {
                let local = format!("local://{}", self.folder.path().display());
                let store = if self.has_only_five_routes { &local } else { &self.storage };
                Answer::json(json!({"accessToken": XET_TOKEN, "exp": u32::MAX, "casUrl": store}))
            }
            Route::Put => self.put(request),
            Route::Complete => self.complete(asked),
            Route::Verify => match self.objects.get(&text(&asked["oid"])) {
                Some(&size) if asked["size"] == size => Answer::json(json!({})),
                _ => Answer::refusal(404, "Object does not exist"),
            },
            Route::Xorb => Answer::json(json!({"was_inserted": true})),
            Route::Shard => {
                self.xet_shards.extend(body);
                Answer::json(json!({"result": 1}))
            }
            Route::XetOption | Route::Unknown => Answer::refusal(404, "No such route"),
        }
    }

    pub(super) fn tree(&self, request: &Request) -> Option<Answer> {
        let files = &self.history[self.index_of(request.segments()[5])?];
        let start = request.target.split_once("cursor=").map_or(0, |(_, cursor)| cursor.parse().unwrap());
        let describe = |(path, file): (&String, &File)| {
            let mut item = json!({"type": "file", "path": path, "size": file.size, "oid": file.blob_id()});
            if file.is_large() {
                item["lfs"] = json!({"oid": file.sha256, "size": file.size, "pointerSize": 130});
            }
            item
        };
        let page = Answer::json(files.iter().skip(start).take(FILES_IN_A_PAGE).map(describe).collect());
        let end = start + FILES_IN_A_PAGE;
        let next = format!("<{}/{}?cursor={end}>; rel=\"next\"", self.endpoint, request.segments().join("/"));
        Some(if end < files.len() { page.with("Link", next) } else { page })
    }

    pub(super) fn resolve(&self, request: &Request) -> Option<Answer> {
        let segments = request.segments();
        let index = self.index_of(segments[3])?;
        let file = self.history[index].get(&percent_decoded(&segments[4..].join("/")))?;
        let answer = Answer { status: 200, fields: String::new(), body: self.bytes(file)? };
        Some(answer.with("ETag", format!("\"{}\"", file.published_hash())).with("X-Repo-Commit", commit_id(index)))
    }

    pub(super) fn mode(&self, file: &Value) -> Value {
        let path = text(&file["path"]);
        if self.has_only_five_routes {
            return json!({"path": path, "uploadMode": "lfs"});
        }
        let is_binary = BASE64_STANDARD.decode(text(&file["sample"])).unwrap().contains(&0);
        let is_large = path.ends_with(".gguf") || is_binary || file["size"].as_u64().unwrap() > 10_000_000;
        let files = self.files();
        let ignored = files.get(".gitignore").and_then(|file| file.small.clone()).unwrap_or_default();
        json!({
            "path": path,
            "uploadMode": if is_large { "lfs" } else { "regular" },
            "shouldIgnore": ignored.lines().any(|line| line.unwrap() == path),
            "oid": files.get(&path).map(File::published_hash),
        })
    }

    pub(super) fn batch(&self, request: &Request) -> Answer {
        let is_xet = self.transfer == Transfer::Xet && items(&request.json["transfers"]).contains(&"xet".into());
        if is_xet && self.has_only_five_routes {
            return Answer::json(json!({"transfer": "xet"}));
        }
        let verify = format!("{}{}", self.endpoint, request.target.replace("batch", "verify"));
        let describe = |object: &Value| {
            let hash = text(&object["oid"]);
            let size = object["size"].as_u64().unwrap();
            let mut described = json!({"oid": hash, "size": size});
            if !self.objects.contains_key(&hash) {
                described["actions"] = json!({"upload": self.upload_action(&hash, size), "verify": {"href": verify}});
            }
            described
        };
        let objects: Vec<_> = items(&request.json["objects"]).iter().map(describe).collect();
        let lfs = if matches!(self.transfer, Transfer::Multipart(_)) { "multipart" } else { "basic" };
        Answer::json(json!({"transfer": if is_xet { "xet" } else { lfs }, "objects": objects}))
    }

    /// Storage's addresses are `objects/HASH/PART/OFFSET`, where part 0 is the whole file.
    pub(super) fn upload_action(&self, hash: &str, size: u64) -> Value {
        let href = |part: u64, offset: u64| format!("{}/objects/{hash}/{part}/{offset}?signature=s", self.storage);
        let Transfer::Multipart(part_size) = self.transfer else { return json!({"href": href(0, 0)}) };
        let mut header = json!({"chunk_size": part_size.to_string()});
        for index in 0..size.div_ceil(part_size) {
            header[(index + 1).to_string()] = href(index + 1, index * part_size).into();
        }
        json!({"href": format!("{}/api/complete_multipart?signature=s", self.endpoint), "header": header})
    }

    pub(super) fn put(&mut self, request: &Request) -> Answer {
        let [_, hash, part, _] = request.segments()[..] else { unreachable!() };
        if part == "0" {
            return self.accept_object(hash);
        }
        let etag = format!("\"{hash}-{part}\"");
        self.etags.insert(etag.clone());
        Answer::json(json!({})).with("ETag", etag)
    }

    pub(super) fn complete(&mut self, asked: &Value) -> Answer {
        let hash = text(&asked["oid"]);
        let is_receipt = |(part, number): (&Value, u64)| {
            let etag = format!("\"{hash}-{number}\"");
            part["partNumber"] == number && part["etag"] == etag && self.etags.contains(&etag)
        };
        let parts = items(&asked["parts"]);
        let count = self.etags.iter().filter(|etag| etag.contains(&hash)).count();
        if parts.len() != count || !parts.iter().zip(1..).all(is_receipt) {
            return Answer::refusal(400, "Invalid parts");
        }
        self.accept_object(&hash)
    }

    pub(super) fn accept_object(&mut self, hash: &str) -> Answer {
        let mut spool = fs::File::open(self.object_path(hash)).unwrap();
        let mut hasher = sha2::Sha256::new();
        let mut window = vec![0; 1 << 20];
        while let len @ 1.. = spool.read(&mut window).unwrap() {
            hasher.update(&window[..len]);
        }
        if hexadecimal(&hasher.finalize()) != hash {
            return Answer::refusal(400, "The content does not match its hash");
        }
        self.objects.insert(hash.into(), spool.metadata().unwrap().len());
        Answer::json(json!({}))
    }

    /// A shard holds a file's SHA-256 as four little-endian words.
    pub(super) fn is_in_xet(&self, hash: &str) -> bool {
        let word = |index: usize| u64::from_str_radix(&hash[16 * index..][..16], 16).unwrap().to_le_bytes();
        let wanted: Vec<u8> = (0..4).flat_map(word).collect();
        let local = fs::read_dir(self.folder.path().join("xet/xorbs/shards")).into_iter().flatten();
        let mut shards =
            local.filter_map(|entry| fs::read(entry.unwrap().path()).ok()).chain([self.xet_shards.clone()]);
        shards.any(|shard| shard.windows(32).any(|bytes| bytes == wanted))
    }

    pub(super) fn commit(&mut self, request: &Request, body: &[u8]) -> Result<Answer, Answer> {
        let lines: Vec<Value> = body.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
        let header = &lines[0]["value"];
        let mut commit = Commit {
            id: commit_id(self.history.len()),
            parent: header["parentCommit"].as_str().map(String::from),
            message: text(&header["summary"]),
            added: Vec::new(),
            deleted: Vec::new(),
        };
        if lines[0]["key"] != "header" || commit.message.is_empty() {
            return Err(Answer::refusal(400, "A commit needs a summary"));
        }
        if commit.parent.as_ref().is_some_and(|parent| *parent != self.head()) {
            return Err(Answer::refusal(412, "A commit has happened since. Please refresh and try again."));
        }
        if self.failing_commit.take_if(|number| *number == self.commits.len() + 1).is_some() {
            return Err(Answer::refusal(400, "This commit was made to fail"));
        }
        let mut files = self.files();
        for line in &lines[1..] {
            let path = text(&line["value"]["path"]);
            if line["key"] == "deletedFile" {
                files.remove(&path).ok_or_else(|| Answer::refusal(404, "A file with this name doesn't exist"))?;
                commit.deleted.push(path);
            } else {
                files.insert(path.clone(), self.added_file(line)?);
                commit.added.push(path);
            }
        }
        let url = format!("{}/{}/commit/{}", self.endpoint, request.segments()[2..4].join("/"), commit.id);
        let answer = match self.has_only_five_routes {
            true => json!({"commitOid": commit.id}),
            false => json!({"success": true, "commitOid": commit.id, "commitUrl": url}),
        };
        self.history.push(files);
        self.commits.push(commit);
        Ok(Answer::json(answer))
    }

    pub(super) fn added_file(&self, line: &Value) -> Result<File, Answer> {
        let value = &line["value"];
        if line["key"] == "file" && value["encoding"] == "base64" {
            return Ok(File::small(&BASE64_STANDARD.decode(text(&value["content"])).unwrap()));
        }
        if line["key"] != "lfsFile" || value["algo"] != "sha256" {
            return Err(Answer::refusal(400, "Unknown operation"));
        }
        let file = File { size: value["size"].as_u64().unwrap(), sha256: text(&value["oid"]), small: None };
        match self.objects.get(&file.sha256) == Some(&file.size) || self.is_in_xet(&file.sha256) {
            true => Ok(file),
            false => Err(Answer::refusal(400, "An LFS pointer pointed to a file that does not exist")),
        }
    }
}
