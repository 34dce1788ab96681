/** The status-bar item. */
import React from 'react';

import { Meter } from './charts';
import { Model } from './model';
import { size, summary, use } from './words';

export function Status({ model, open }: { model: Model; open: () => void }): React.ReactElement | null {
  if (!model.state) {
    return null;
  }
  const { word, meaning } = summary(model.state);
  const claim = model.state.link === 'up' && word !== 'not managed' ? model.state.claim : null;
  return (
    <button
      className="gpufrac-status"
      data-state={word}
      title={claim ? `${meaning}\n${use(claim)}` : meaning}
      onClick={open}
    >
      GPU
      {claim && (
        <>
          <Meter claim={claim} />
          <span aria-hidden>
            {size(claim.used + claim.parked)} / {size(claim.limit)}
          </span>
        </>
      )}
      <span className="gpufrac-state" aria-live="polite">
        {word}
      </span>
    </button>
  );
}
