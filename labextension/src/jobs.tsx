/** The user's jobs, each with the end of its log. */
import React, { useEffect, useRef, useState } from 'react';

import { Actions } from './actions';
import { IJob, Model } from './model';
import { sentence } from './words';

const UNENDED = ['queued', 'running', 'paused'];
const FOLLOW_MS = 1500;

function Log({ model, job }: { model: Model; job: IJob }): React.ReactElement {
  const [text, setText] = useState('');
  const box = useRef<HTMLPreElement>(null);
  const follow = useRef(true);
  useEffect(() => {
    const load = () =>
      void model.request<{ text: string }>(`jobs/${job.id}/logs`).then(
        answer => setText(answer.text || 'No output yet.'),
        (error: Error) => setText(error.message)
      );
    load();
    const timer = job.state === 'running' ? setInterval(load, FOLLOW_MS) : undefined;
    return () => clearInterval(timer);
  }, [job.id, job.state]);
  useEffect(() => {
    if (follow.current) {
      box.current?.scrollTo(0, box.current.scrollHeight);
    }
  }, [text]);
  return (
    <pre
      ref={box}
      role="log"
      aria-live="off"
      aria-label={`Output of job ${job.id}`}
      tabIndex={0}
      onScroll={({ currentTarget: at }) => {
        follow.current = at.scrollHeight - at.scrollTop - at.clientHeight < 4;
      }}
    >
      {text}
    </pre>
  );
}

export function Job(props: { model: Model; actions: Actions; job: IJob }): React.ReactElement {
  const { model, actions, job } = props;
  const [open, setOpen] = useState(false);
  return (
    <li>
      <div className="gpufrac-what">
        <span className="gpufrac-name" title={`${job.name}\nShare: ${job.share}`}>
          {job.name}
        </span>
        <span className="gpufrac-detail">
          Job {job.id} · {job.state}
          {job.interrupted
            ? ' (interrupted)'
            : job.state === 'failed' && job.exit_code !== null && ` (exit ${job.exit_code})`}
        </span>
        {job.reason && <span className="gpufrac-detail">{sentence(job.reason)}</span>}
      </div>
      <button aria-label={`Logs of job ${job.id}`} aria-expanded={open} onClick={() => setOpen(!open)}>
        Logs
      </button>
      {UNENDED.includes(job.state) && (
        <button aria-label={`Cancel job ${job.id}`} onClick={() => void actions.cancel(job)}>
          Cancel
        </button>
      )}
      {open && <Log model={model} job={job} />}
    </li>
  );
}
