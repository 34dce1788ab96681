/** The status-bar item. */
import React from 'react';

import { Meter } from './charts';
import { Model } from './model';
import { trans } from './translation';
import { percent, sharing, size, summary, timeOfDay, use } from './words';

interface IProps {
  model: Model;
  open: (takeFocus: boolean) => void;
}

export function Status({ model, open }: IProps): React.ReactElement | null {
  if (!model.state) {
    return null;
  }
  const { key, word, meaning } = summary(model.state);
  const claim = key === 'unmanaged' ? null : model.claim;
  const idle = claim?.idle_since && trans.__('Idle since %1.', timeOfDay(claim.idle_since));
  const details = claim ? [claim.notice, meaning, idle, sharing(claim), use(claim)] : [meaning];
  return (
    <button
      className="gpufrac-status"
      data-state={key}
      title={details.filter(Boolean).join('\n')}
      // A click leaves the keyboard with the notebook. A press of Enter counts as no clicks.
      onMouseDown={event => event.preventDefault()}
      onClick={event => open(event.detail === 0)}
    >
      {trans.__('GPU')}
      {claim && (
        <>
          <Meter claim={claim} />
          <span className="gpufrac-if-wide" aria-hidden>
            {size(claim.used + claim.parked)} / {size(claim.limit)}
          </span>
        </>
      )}
      <span className="gpufrac-state" aria-live="polite">
        {word}
      </span>
      {claim?.busy ? (
        <span className="gpufrac-if-wider">
          {claim.sharing_with
            ? trans.__('%1, sharing with %2', percent(claim.busy), claim.sharing_with)
            : trans.__('%1 busy', percent(claim.busy))}
        </span>
      ) : null}
      {claim?.notice && (
        <span className="gpufrac-alarm" role="img" aria-label={claim.notice}>
          !
        </span>
      )}
    </button>
  );
}
