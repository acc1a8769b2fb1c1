//! Reading requests and writing answers.

use super::*;

impl Answer {
    pub(super) fn json(body: Value) -> Self {
        Self { status: 200, fields: "Content-Type: application/json\r\n".into(), body: body.to_string().into() }
    }

    pub(super) fn refusal(status: u16, explanation: &str) -> Self {
        Self { status, ..Self::json(json!({"error": explanation})) }
    }

    pub(super) fn with(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.fields += &format!("{name}: {value}\r\n");
        self
    }
}

impl Request {
    pub(super) fn read(reader: &mut impl BufRead, is_for_storage: bool) -> Option<Self> {
        let mut lines = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = lines.next()?;
        let mut words = first.split(' ');
        let field = |line: String| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()));
        let fields: BTreeMap<String, String> = lines.filter_map(field).collect();
        let mut request = Self {
            route: Route::Unknown,
            method: words.next()?.into(),
            target: words.next()?.into(),
            is_for_storage,
            len: fields.get("content-length").map_or(0, |len| len.parse().unwrap()),
            fields,
            json: Value::Null,
        };
        request.route = request.find_route();
        Some(request)
    }

    pub(super) fn segments(&self) -> Vec<&str> {
        self.target.split('?').next().unwrap().split('/').skip(1).collect()
    }

    pub(super) fn find_route(&self) -> Route {
        match (self.is_for_storage, self.method.as_str(), &self.segments()[..]) {
            (false, "GET", ["api", "models", _, _, "auth-check", "write"]) => Route::AuthCheck,
            (false, "GET", ["api", "models", _, _, "revision", "main"]) => Route::Revision,
            (false, "GET", ["api", "models", _, _, "tree", _]) => Route::Tree,
            (false, "GET" | "HEAD", [_, _, "resolve", _, _, ..]) => Route::Resolve,
            (false, "POST", ["api", "repos", "create"]) => Route::Create,
            (false, "POST", ["api", "models", _, _, "preupload", "main"]) => Route::Preupload,
            (false, "POST", [_, git, "info", "lfs", "objects", "batch"]) if git.ends_with(".git") => Route::Batch,
            (false, "GET", ["api", "models", _, _, "xet-write-token", "main"]) => Route::XetToken,
            (false, "POST", ["api", "models", _, _, "commit", "main"]) => Route::Commit,
            (false, "POST", [_, _, "info", "lfs", "objects", "verify"]) => Route::Verify,
            (false, "POST", ["api", "complete_multipart"]) => Route::Complete,
            (true, "PUT", ["objects", _, _, _]) => Route::Put,
            (true, "POST", ["v1", "xorbs", ..]) => Route::Xorb,
            (true, "POST", ["v1", "shards"]) => Route::Shard,
            (true, _, ["v1", "chunks" | "xorb-grants", ..] | ["v2", "shards"]) => Route::XetOption,
            _ => Route::Unknown,
        }
    }

    pub fn token(&self) -> Option<&str> {
        self.fields.get("authorization")?.strip_prefix("Bearer ")
    }

    pub(super) fn has_type(&self, media_type: &str) -> bool {
        self.fields.get("content-type").is_some_and(|found| found == media_type)
    }
}

/// Answers one request, and closes the connection.
pub(super) fn serve(state: &Mutex<State>, mut stream: TcpStream, is_storage: bool) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(1 << 18, stream.try_clone()?);
    let Some(mut request) = Request::read(&mut reader, is_storage) else { return Ok(()) };
    let mut incoming = (&mut reader).take(request.len);
    let mut body = Vec::new();
    match (request.route, &request.segments()[..]) {
        (Route::Put, [_, hash, _, offset]) => {
            let path = state.lock().unwrap().object_path(hash);
            let mut spool = fs::File::options().create(true).write(true).truncate(false).open(path)?;
            spool.seek(SeekFrom::Start(offset.parse().unwrap()))?;
            io::copy(&mut incoming, &mut spool)?;
        }
        (Route::Xorb, _) => drop(io::copy(&mut incoming, &mut io::sink())?),
        _ => drop(incoming.read_to_end(&mut body)?),
    }
    if incoming.limit() > 0 {
        return Ok(());
    }
    request.json = serde_json::from_slice(&body).unwrap_or_default();

    let mut state = state.lock().unwrap();
    state.log.push(request.clone());
    let queued = state.faults.iter().position(|(route, _)| *route == request.route);
    let answer = match queued.and_then(|index| state.faults.remove(index).1) {
        None => state.answer(&request, &body),
        Some(Fault::Status(status, fields, why)) => Answer { fields: fields.into(), ..Answer::refusal(status, why) },
        Some(Fault::Body(body)) => Answer { status: 200, fields: String::new(), body: body.into() },
        Some(Fault::HangUp) => return Ok(()),
        Some(Fault::LostAnswer) => {
            state.answer(&request, &body);
            return Ok(());
        }
        Some(Fault::Silence) => {
            drop(state);
            return reader.read(&mut [0]).map(drop);
        }
    };
    drop(state);
    let Answer { status, fields, body } = answer;
    let head = format!("HTTP/1.1 {status} Mock\r\n{fields}Content-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), if request.method == "HEAD" { &[] } else { &body }].concat())
}
