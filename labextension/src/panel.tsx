/** The side panel. */
import React, { useEffect, useReducer } from 'react';

import { Actions } from './actions';
import { Meter, Plot } from './charts';
import { Jobs } from './jobs';
import { IClaim, IProcess, Model } from './model';
import { Resize, TakeShare } from './resize';
import { compute, guarantee, sentence, size, stateOf, summary, timeOfDay } from './words';

interface IProps {
  model: Model;
  actions: Actions;
  resizing: boolean;
  setResizing: (on: boolean) => void;
}

const REDRAW_MS = 2000; // the plot's time runs on while nothing changes

function Kernel({ model, actions, process }: IProps & { process: IProcess }): React.ReactElement {
  const name = model.nameOf(process);
  const verb = process.parked ? 'Resume' : 'Park';
  const kernel = process.kernel_id;
  return (
    <li>
      <div className="gpufrac-what">
        <span className="gpufrac-name" title={name}>
          {name}
        </span>
        <span className="gpufrac-detail">
          {size(process.used + process.parked)} · {stateOf(process)}
        </span>
      </div>
      {kernel && !model.state?.claim?.instance && (
        <button
          aria-label={`${verb} ${name}`}
          onClick={() => (process.parked ? actions.resume(kernel) : actions.park(kernel))}
        >
          {verb}
        </button>
      )}
      {process.note && !process.wait && <p className="gpufrac-detail">{sentence(process.note)}</p>}
    </li>
  );
}

function Share(props: IProps & { claim: IClaim }): React.ReactElement {
  const { model, actions, claim, resizing, setResizing } = props;
  const holders = claim.processes.filter(p => p.used || p.parked || p.wait || p.state === 'lost');
  const keepMinutes = Math.ceil(Math.min(model.settings.keepMinutes, claim.max_keep / 60));
  const facts: [string, string, string?][] = [
    ['On the GPU', size(claim.used), 'gpufrac-used'],
    ['In host RAM', claim.instance ? '' : size(claim.parked), 'gpufrac-parked'],
    ['MIG instance', claim.instance?.profile ?? ''],
    ['Guarantee', guarantee(claim)],
    ['Limit', size(claim.limit)],
    ['GPU time', compute(claim)],
    ['Kept until', claim.kept_until ? timeOfDay(claim.kept_until) : '']
  ];
  return (
    <>
      <Meter claim={claim} />
      <dl>
        {facts
          .filter(([, value]) => value)
          .map(([name, value, key]) => (
            <div key={name}>
              <dt>
                {key && <span className={`gpufrac-key ${key}`} />}
                {name}
              </dt>
              <dd>{value}</dd>
            </div>
          ))}
      </dl>
      <Plot claim={claim} history={model.state?.history ?? []} now={model.now} />
      <div className="gpufrac-buttons">
        {!claim.instance && (
          <>
            <button aria-disabled={!claim.used} onClick={() => claim.used && actions.park()}>
              Park
            </button>
            <button aria-disabled={!claim.parked} onClick={() => claim.parked && actions.resume()}>
              Resume
            </button>
          </>
        )}
        {claim.max_keep > 0 && (
          <button title="Idle memory that is kept is not lent" onClick={() => actions.toggleKeep()}>
            {claim.kept_until ? 'Stop keeping' : `Keep ${keepMinutes} min`}
          </button>
        )}
        {!claim.instance && (
          <button className="gpufrac-resizer" aria-expanded={resizing} onClick={() => setResizing(!resizing)}>
            Resize
          </button>
        )}
      </div>
      {resizing && <Resize model={model} claim={claim} close={() => setResizing(false)} />}
      <h3>Kernels</h3>
      {!holders.length && <p className="gpufrac-detail">None is using the GPU.</p>}
      <ul aria-label="Kernels">
        {holders.map(process => (
          <Kernel key={process.pid} {...props} process={process} />
        ))}
      </ul>
    </>
  );
}

export function Panel(props: IProps): React.ReactElement | null {
  const { model, actions } = props;
  const [, redraw] = useReducer((count: number) => count + 1, 0);
  useEffect(() => {
    const timer = setInterval(redraw, REDRAW_MS);
    return () => clearInterval(timer);
  }, []);
  if (!model.state) {
    return null;
  }
  const { link, claim } = model.state;
  const { word, meaning } = summary(model.state);
  return (
    <section aria-label="GPU share">
      <header>
        <h2>{claim?.card?.name ?? 'GPU'}</h2>
        <span className="gpufrac-badge" data-state={word}>
          {word}
        </span>
      </header>
      <p>{meaning}</p>
      {link === 'up' && (
        <>
          {claim && <Share {...props} claim={claim} />}
          {!claim && model.state.may_take_share && word === 'no share' && <TakeShare model={model} />}
          <Jobs model={model} actions={actions} />
        </>
      )}
    </section>
  );
}
