/** The side panel. */
import React, { KeyboardEvent, MouseEvent, useEffect, useReducer } from 'react';

import { Actions } from './actions';
import { Meter, Plots } from './charts';
import { Jobs } from './jobs';
import { canBeResized, IClaim, IProcess, Model } from './model';
import { Prose } from './prose';
import { Resize, ResizeSwitch, TakeShare } from './resize';
import { trans } from './translation';
import { guarantee, percent, sentence, sharing, size, stateOf, summary, timeOfDay } from './words';

interface IProps {
  model: Model;
  actions: Actions;
  resizing: ResizeSwitch;
}

const REDRAW_MS = 2000; // the plot's time runs on while nothing changes

function Kernel({ model, actions, process }: IProps & { process: IProcess }): React.ReactElement {
  const name = model.nameOf(process);
  const kernel = process.kernel_id;
  return (
    <li>
      <div className="gpufrac-what">
        <span className="gpufrac-path">{name}</span>
        <span className="gpufrac-detail">
          {size(process.used + process.parked)} · {stateOf(process)}
        </span>
      </div>
      {kernel && !model.claim?.instance && (
        <button
          aria-label={process.parked ? trans.__('Resume %1', name) : trans.__('Park %1', name)}
          onClick={() => (process.parked ? actions.resume(kernel) : actions.park(kernel))}
        >
          {process.parked ? trans.__('Resume') : trans.__('Park')}
        </button>
      )}
      {process.note && !process.wait && <Prose className="gpufrac-detail" text={sentence(process.note)} />}
    </li>
  );
}

function Facts({ claim }: { claim: IClaim }): React.ReactElement {
  const facts: [string, string, string?][] = [
    [trans.__('On the GPU'), size(claim.used), 'gpufrac-used'],
    [trans.__('Of that, borrowed'), claim.used > claim.guarantee ? size(claim.used - claim.guarantee) : '', 'gpufrac-burst'],
    [trans.__('Parked in host RAM'), claim.instance ? '' : size(claim.parked), 'gpufrac-parked'],
    [trans.__('MIG instance'), claim.instance?.profile ?? ''],
    [trans.__('Guarantee'), guarantee(claim)],
    [trans.__('Limit'), size(claim.limit)],
    [trans.__('GPU time, last 10 s'), typeof claim.busy === 'number' ? percent(claim.busy) : '', 'gpufrac-busy'],
    [trans.__('GPU time guarantee'), claim.compute ? percent(claim.compute) : ''],
    [trans.__('GPU time limit'), claim.compute_limit < 1 ? percent(claim.compute_limit) : ''],
    [trans.__('Priority'), claim.priority ? String(claim.priority) : ''],
    [trans.__('Idle since'), claim.idle_since ? timeOfDay(claim.idle_since) : ''],
    [trans.__('Kept until'), claim.kept_until ? timeOfDay(claim.kept_until) : '']
  ];
  return (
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
  );
}

function Share(props: IProps & { claim: IClaim }): React.ReactElement {
  const { model, actions, claim, resizing } = props;
  const { opening } = resizing;
  const holders = claim.processes.filter(p => p.used || p.parked || p.wait || p.state === 'lost');
  const keepMinutes = Math.ceil(Math.min(model.settings.keepMinutes, claim.max_keep / 60));
  return (
    <>
      {sharing(claim) && <p className={claim.busy ? 'gpufrac-callout' : 'gpufrac-detail'}>{sharing(claim)}</p>}
      <Meter claim={claim} />
      <Facts claim={claim} />
      {claim.parked > 0 && <p className="gpufrac-detail">{trans.__('Parked memory still counts against your limit.')}</p>}
      <Plots model={model} claim={claim} />
      <div className="gpufrac-buttons">
        {!claim.instance && (
          <>
            <button
              title={trans.__('Move your GPU memory to host RAM until you next use it')}
              aria-disabled={!claim.used}
              onClick={() => claim.used && actions.park()}
            >
              {trans.__('Park')}
            </button>
            <button
              title={trans.__('Move your parked memory back to the GPU now')}
              aria-disabled={!claim.parked}
              onClick={() => claim.parked && actions.resume()}
            >
              {trans.__('Resume')}
            </button>
          </>
        )}
        {claim.max_keep > 0 && (
          <button title={trans.__('Memory that you keep is not lent while it is idle')} onClick={() => actions.toggleKeep()}>
            {claim.kept_until ? trans.__('Stop keeping') : trans.__('Keep %1 min', keepMinutes)}
          </button>
        )}
        {canBeResized(claim) && (
          <button className="gpufrac-resizer" aria-expanded={!!opening} onClick={() => resizing.toggle()}>
            {trans.__('Resize')}
          </button>
        )}
      </div>
      {opening && <Resize key={opening} model={model} claim={claim} close={() => resizing.close(opening)} />}
      <h3>{trans.__('Kernels')}</h3>
      {!holders.length && <p className="gpufrac-detail">{trans.__('No kernel is using the GPU.')}</p>}
      <ul aria-label={trans.__('Kernels')}>
        {holders.map(process => (
          <Kernel key={process.pid} {...props} process={process} />
        ))}
      </ul>
    </>
  );
}

/** A press changes the buttons, so a double click or a held key would undo it, or do it twice. */
function ignoreRepeat(event: MouseEvent | KeyboardEvent): void {
  const isRepeat = 'repeat' in event ? event.repeat && event.key === 'Enter' : event.detail > 1;
  if (isRepeat && event.target instanceof HTMLButtonElement) {
    event.preventDefault();
    event.stopPropagation();
  }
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
  const { claim } = model;
  const { key, word, meaning } = summary(model.state);
  return (
    <section aria-label={trans.__('GPU share')} tabIndex={-1} onClickCapture={ignoreRepeat} onKeyDownCapture={ignoreRepeat}>
      <header>
        <h2>{model.state.claim?.card?.name ?? trans.__('GPU')}</h2>
        <span className="gpufrac-badge" data-state={key}>
          {word}
        </span>
      </header>
      {claim?.notice && <Prose className="gpufrac-callout gpufrac-notice" text={claim.notice} />}
      <Prose text={meaning} />
      {claim && <Share {...props} claim={claim} />}
      {key === 'none' && model.state.may_take_share && <TakeShare model={model} />}
      {model.state.link === 'up' && <Jobs model={model} actions={actions} />}
    </section>
  );
}
